# Cross-validate glmnet on a saved design matrix. Run by `benchmarks.peers`.
# Usage: peer_lasso.R FOLDER PEER LOSS. Prints CPU seconds and the least cross-validated risk.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) {
  path <- file.path(arguments[1], name)
  readBin(path, "double", file.size(path) / 8)
}
y <- read("y")
design <- matrix(read("design"), nrow = length(y))
if (grepl("sparse", arguments[2])) design <- Matrix(design, sparse = TRUE)
squared <- arguments[3] == "squared"

seconds <- system.time(
  fit <- cv.glmnet(
    design, y,
    family = if (squared) "gaussian" else "binomial", foldid = read("folds") + 1, standardize = FALSE,
    lambda = if (grepl("defaults", arguments[2])) NULL else read("alphas"), lambda.min.ratio = 1e-4
  )
)
# glmnet's binomial deviance is twice the log-loss.
cat(seconds[["user.self"]] + seconds[["sys.self"]], min(fit$cvm) / if (squared) 1 else 2)
