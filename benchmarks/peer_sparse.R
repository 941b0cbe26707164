# Cross-validate glmnet's logistic lasso on a saved 0/1 matrix. Run by `benchmarks.sparse`.
# Usage: peer_sparse.R FOLDER GRID. Prints CPU seconds and the least cross-validated log-loss.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- read("y")
edges <- read("edges")
design <- sparseMatrix(i = read("rows"), p = edges, x = 1, dims = c(length(y), length(edges) - 1), index1 = FALSE)

seconds <- system.time(
  fit <- cv.glmnet(
    design, y,
    family = "binomial", foldid = read("folds") + 1, standardize = FALSE,
    lambda = if (arguments[2] == "ours") read("alphas"), nlambda = 30, lambda.min.ratio = 0.01
  )
)
cat(seconds[["user.self"]] + seconds[["sys.self"]], min(fit$cvm) / 2)
