# riskRegression's doubly robust risk difference, with splines in every model. Run by `benchmarks.events`.
# Usage: peer_events.R FILE HORIZON. Prints CPU seconds, the estimate and its standard error.
suppressMessages(library(riskRegression))
library(survival)
library(prodlim)
library(splines)
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
data$A <- factor(data$A)
terms <- character()
for (name in setdiff(names(data), c("A", "time", "status"))) {
  basis <- if (length(unique(data[[name]])) > 2) ns(data[[name]], df = 5) else cbind(data[[name]])
  own <- paste0(name, "_", seq_len(ncol(basis)))
  data[own] <- as.data.frame(unclass(basis))
  terms <- c(terms, own)
}
model <- function(response, ...) reformulate(c(..., terms), response)

seconds <- system.time({
  fit <- ate(
    event = CSC(model("Hist(time, status)", "A"), data = data),
    treatment = glm(model("A"), binomial, data),
    censor = coxph(model("Surv(time, status == 0)", "A"), data, x = TRUE),
    data = data, times = as.numeric(arguments[2]), cause = 1, estimator = "AIPTW",
    known.nuisance = TRUE, verbose = FALSE
  )
})
cat(seconds[["user.self"]] + seconds[["sys.self"]], fit$diffRisk$estimate[1], fit$diffRisk$se[1])
