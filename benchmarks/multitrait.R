# BGLR's Multitrait, with unstructured genetic and residual covariances and a chain on each core.
# Only the kept iterations are timed, in BGLR's favour.
suppressMessages(library(BGLR))
Y <- input("Y")
kept <- input("iterations")
burn <- input("burn")
term <- list(EVD = eigen(input("K"), symmetric = TRUE), model = "RKHS")
chain <- function(seed) {
  set.seed(seed)
  prefix <- paste0("chain", seed, "_")
  seconds <- system.time(
    Multitrait(Y, ETA = list(term), nIter = burn + kept, burnIn = burn, thin = 1, saveAt = prefix, verbose = FALSE)
  )[["elapsed"]]
  draws <- cbind(read.table(paste0(prefix, "Omega_1.dat")), read.table(paste0(prefix, "R.dat")))
  list(draws = unname(tail(as.matrix(draws), kept)), seconds = seconds)
}
runs <- parallel::mclapply(seq_len(input("chains")), chain, mc.cores = input("chains"))
output("draws", simplify2array(lapply(runs, `[[`, "draws")))
output("seconds", mean(sapply(runs, `[[`, "seconds")) * kept / (burn + kept))
