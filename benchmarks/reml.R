# gaston's average-information REML, the best of three runs.
suppressMessages(library(gaston))
K <- input("K")
kernels <- lapply(seq_len(dim(K)[3]), function(l) K[, , l])
y <- input("y")
seconds <- Inf
for (run in 1:3) {
  seconds <- min(seconds, system.time(fit <- lmm.aireml(y, K = kernels, verbose = FALSE))[["elapsed"]])
}
output("seconds", seconds)
output("variances", c(fit$tau, fit$sigma2))
