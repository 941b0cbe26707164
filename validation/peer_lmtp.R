# Rscript peer_lmtp.R WIDE.csv PERIODS LEARNER FOLDS: each arm's risk at the horizon, its error and CPU seconds.
given <- commandArgs(trailingOnly = TRUE)
wide <- read.csv(given[1])
periods <- seq_len(as.integer(given[2]))
set.seed(0)
for (shift in list(lmtp::static_binary_off, lmtp::static_binary_on)) {
  spent <- system.time(fit <- lmtp::lmtp_tmle(
    wide,
    trt = paste0("a", periods), outcome = paste0("y", periods), baseline = "w",
    time_vary = as.list(paste0("state", periods)), cens = paste0("seen", periods), k = 1,
    shift = shift, mtp = FALSE, outcome_type = "survival", folds = as.integer(given[4]),
    learners_outcome = given[3], learners_trt = given[3], control = lmtp::lmtp_control(.trim = 1)
  ))
  found <- lmtp::tidy(fit)
  cat("result", 1 - found$estimate, found$std.error, spent[["user.self"]] + spent[["sys.self"]], "\n")
}
