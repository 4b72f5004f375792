# The cross-validation of paper 1's Table 1, as a loop over gaston's REML on all cores.
suppressMessages(library(gaston))
M <- input("M"); Y <- input("Y"); folds <- as.matrix(input("folds")); cells <- input("cells")
subgenome <- input("markers")$subgenome

additive <- function(W, p) tcrossprod(W) / sum(2 * p * (1 - p)) + diag(0.01, nrow(W))

kernels <- function(model, k) {
  used <- if (model %in% c("G", "GxG")) rep(TRUE, ncol(M)) else subgenome != "none"
  p <- colMeans(M[, used]) / 2
  W <- sweep(M[, used], 2, 2 * p)
  X <- matrix(1, nrow(W))
  if (k > 0) {
    U <- eigen(tcrossprod(W), symmetric = TRUE)$vectors[, 1:k]
    W <- W - U %*% crossprod(U, W)
    X <- cbind(X, U)
  }
  if (model %in% c("G", "GxG")) {
    K <- list(additive(W, p))
    if (model == "GxG") K[[2]] <- K[[1]]^2 - tcrossprod(W^2) / sum(2 * p * (1 - p))^2
  } else {
    K <- lapply(c("A", "B", "D"), function(s) additive(W[, subgenome[used] == s], p[subgenome[used] == s]))
    if (model == "ABDxABD") K <- c(K, list(K[[1]] * K[[2]], K[[1]] * K[[3]], K[[2]] * K[[3]]))
  }
  list(K = K, X = X)
}

predict_fold <- function(y, terms, held) {
  fit <- lmm.aireml(y[!held], terms$X[!held, , drop = FALSE],
                    K = lapply(terms$K, function(K) K[!held, !held]), verbose = FALSE)
  G <- Reduce(`+`, Map(function(K, tau) tau * K[, !held], terms$K, fit$tau))
  value <- G %*% fit$Py + terms$X %*% fit$BLUP_beta
  value[held] - mean(value[!held])
}

accuracy <- function(y, terms) {
  mean(apply(folds, 2, function(fold) {
    predicted <- numeric(length(y))
    for (f in unique(fold)) predicted[fold == f] <- predict_fold(y, terms, fold == f)
    cor(predicted, y)
  }))
}

spread <- function(...) parallel::mclapply(..., mc.cores = input("cores"))
clock("seconds", {
  designs <- unique(cells[c("model", "pcs")])
  terms <- spread(seq_len(nrow(designs)), function(i) kernels(designs$model[i], designs$pcs[i]))
  own <- match(paste(cells$model, cells$pcs), paste(designs$model, designs$pcs))
  found <- spread(seq_len(nrow(cells)), function(i) accuracy(Y[, cells$column[i]], terms[[own[i]]]))
})
output("accuracy", unlist(found))
