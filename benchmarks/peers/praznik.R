# Times praznik from columns in memory. Arguments: a CSV file whose last column is the outcome, picks, runs.
# Each line printed is a criterion, its picks from 0, and its seconds with whichever number of threads was quicker.
suppressMessages(library(praznik))
arguments <- commandArgs(trailingOnly = TRUE)
table <- as.data.frame(lapply(read.csv(arguments[1], colClasses = "integer"), factor))
columns <- table[-ncol(table)]
outcome <- table[[ncol(table)]]
for (name in c("JMI", "DISR", "MRMR")) {
  best <- Inf
  for (threads in unique(c(1, parallel::detectCores()))) {
    seconds <- c()
    for (run in seq_len(as.integer(arguments[3]))) {
      start <- Sys.time()
      result <- get(name)(columns, outcome, as.integer(arguments[2]), threads = threads)
      seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
    }
    if (median(seconds) < median(best)) best <- seconds
  }
  cat(tolower(name), result$selection - 1, "|", best, "\n")
}
