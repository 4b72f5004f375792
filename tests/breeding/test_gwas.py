import bayesgp as bgp
from bayesgp.report.pages import page_of


def test_a_peak_that_is_misplaced_on_the_map_is_pointed_out():
    sim = bgp.simulate(120, 210, major_genes={"Rht": 0.8})
    gene = sim.markers.set_index("marker").loc["Rht"]
    near = [f"near{k}" for k in range(4)]
    genotypes = sim.genotypes.assign(**dict.fromkeys(near, sim.genotypes["Rht"]))
    other = next(name for name in sim.markers["chromosome"] if name != gene["chromosome"])

    def notes(last_chromosome):
        markers = sim.markers.set_index("marker")
        for name in near:
            markers.loc[name] = gene
        markers.loc[near[-1], "chromosome"] = last_chromosome
        places = markers[["chromosome", "position"]].reset_index()
        scan = bgp.gwas(bgp.Dataset(genotypes, sim.phenotypes, places), "grain_yield")
        found = [note.items for note in scan.notes if note.topic == "misplaced markers"]
        assert ("Misplaced markers" in page_of(scan).findings) == bool(found)
        return found

    assert notes(gene["chromosome"]) == []
    assert notes(other) == [(f"near3 (mapped to {other}, linked to {gene['chromosome']})",)]
