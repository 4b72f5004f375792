# Writes data/wgy from the `wheat` data of the R package BGLR. From the repository's root:
#   micromamba create -y -p peers -c conda-forge r-base=4.5 r-bglr
#   peers/bin/Rscript data/export_wgy.R
data(wheat, package = "BGLR")
lines <- rownames(wheat.Y)

genotypes <- data.frame(line = lines, wheat.X, check.names = FALSE)
write.csv(genotypes, gzfile("data/wgy/genotypes.csv.gz"), row.names = FALSE, quote = FALSE)

phenotypes <- data.frame(
  line = lines,
  environment = rep(paste0("E", 1:4), each = length(lines)),
  grain_yield = as.vector(wheat.Y)
)
write.csv(phenotypes, "data/wgy/phenotypes.csv", row.names = FALSE, quote = FALSE)

invisible(file.copy(file.path(R.home("share"), "licenses", "GPL-3"), "data/wgy/COPYING", TRUE))
