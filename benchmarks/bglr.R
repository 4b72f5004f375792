# BGLR with a chain on each core. Only the kept iterations are timed: the eigendecompositions,
# the burn-in and R's start are left out, in BGLR's favour.
suppressMessages(library(BGLR))
y <- input("y")
kept <- input("iterations")
burn <- input("burn")
response <- if (input("ordinal")) "ordinal" else "gaussian"
if (input("ridge")) {
  terms <- list(list(X = input("K"), model = "BRR"))
} else {
  K <- input("K")
  terms <- parallel::mclapply(seq_len(dim(K)[3]), function(l) {
    e <- eigen(K[, , l], symmetric = TRUE)
    list(V = e$vectors, d = e$values, model = "RKHS")
  }, mc.cores = input("chains"))
}
chain <- function(seed) {
  set.seed(seed)
  prefix <- paste0("chain", seed, "_")
  seconds <- system.time(
    fit <- BGLR(y, response, ETA = terms, nIter = burn + kept, burnIn = burn, thin = 1,
                saveAt = prefix, verbose = FALSE)
  )[["elapsed"]]
  files <- c(Sys.glob(paste0(prefix, "ETA_*_var*.dat")), if (response == "gaussian") paste0(prefix, "varE.dat"))
  list(draws = tail(sapply(files, scan, quiet = TRUE), kept), values = fit$yHat, seconds = seconds)
}
runs <- parallel::mclapply(seq_len(input("chains")), chain, mc.cores = input("chains"))
output("draws", simplify2array(lapply(runs, `[[`, "draws")))
output("values", rowMeans(sapply(runs, `[[`, "values")))
output("seconds", mean(sapply(runs, `[[`, "seconds")) * kept / (burn + kept))
