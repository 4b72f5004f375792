# The scan by gaston or rrBLUP: K, three principal components, variances once, every marker.
M <- input("M")
y <- input("y")
dimnames(M) <- list(paste0("line", seq_along(y)), paste0("marker", seq_len(ncol(M))))
p <- colMeans(M) / 2
kinship <- function() {
  K <- tcrossprod(sweep(M, 2, 2 * p)) / sum(2 * p * (1 - p))
  K + diag(0.01, nrow(K))
}

if (input("peer") == "gaston") {
  suppressMessages(library(gaston))
  options(gaston.verbose = FALSE)
  storage.mode(M) <- "integer"
  bed <- as.bed.matrix(M)
  bed@snps$chr <- 1L
  scan <- function(K) {
    X <- cbind(1, eigen(K, symmetric = TRUE)$vectors[, 1:3])
    association.test(bed, y, X, method = "lmm", test = "score", K = K, verbose = FALSE)
  }
  # gaston's own kinship weighs markers differently, so the faster of the two is timed.
  found <- clock("seconds", scan(kinship()))
  clock("seconds_own_kinship", scan(GRM(bed)))
  output("score", found$score)
} else {
  suppressMessages(library(rrBLUP))
  geno <- data.frame(marker = colnames(M), chromosome = 1, position = seq_along(p), t(M - 1))
  pheno <- data.frame(line = rownames(M), y = y)
  found <- clock("seconds", GWAS(pheno, geno, K = kinship(), n.PC = 3, min.MAF = 0, plot = FALSE))
  output("minus_log_p", found$y)
}
