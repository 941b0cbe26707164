# Cross-validate glmnet on a saved design matrix. Run by `benchmarks.peers` and `benchmarks.sparse`.
# Usage: peer_lasso.R FOLDER PEER LOSS. Prints CPU seconds and the least cross-validated risk.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- read("y")
design <- if (grepl("codes", arguments[2])) {
  edges <- read("edges")
  sparseMatrix(i = read("rows"), p = edges, x = 1, dims = c(length(y), length(edges) - 1), index1 = FALSE)
} else {
  matrix(read("design"), nrow = length(y))
}
short <- grepl("short", arguments[2])
if (grepl("sparse", arguments[2])) design <- Matrix(design, sparse = TRUE)
squared <- arguments[3] == "squared"

seconds <- system.time(
  fit <- cv.glmnet(
    design, y,
    family = if (squared) "gaussian" else "binomial", foldid = read("folds") + 1, standardize = FALSE,
    lambda = if (short || grepl("defaults", arguments[2])) NULL else read("alphas"),
    nlambda = if (short) 30 else 100, lambda.min.ratio = if (short) 0.01 else 1e-4
  )
)
# glmnet's binomial deviance is twice the log-loss.
cat(seconds[["user.self"]] + seconds[["sys.self"]], min(fit$cvm) / if (squared) 1 else 2)
