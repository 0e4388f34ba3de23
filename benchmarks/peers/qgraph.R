# Rscript qgraph.R FOLDER N P RESAMPLES
# Reads the samples in FOLDER/data. Prints EBICglasso's best time, its lambda, and the time of one resample.
suppressMessages(library(qgraph))
arguments <- commandArgs(TRUE)
numbers <- as.numeric(arguments[-1])
n <- numbers[1]
data <- matrix(readBin(file.path(arguments[1], "data"), "double", n * numbers[2]), n, byrow = TRUE)

choose <- function(s, ...) suppressWarnings(EBICglasso(s, n, verbose = FALSE, ...))
seconds <- function(call) {
  started <- Sys.time()
  force(call)
  as.numeric(Sys.time() - started, units = "secs")
}

s <- cor(data)
all <- choose(s, returnAllResults = TRUE)
best <- min(replicate(10, seconds(choose(s))))
set.seed(0)
loop <- seconds(for (k in seq_len(numbers[3])) choose(cor(data[sample(n, replace = TRUE), ])))
cat(sprintf("%.12g", c(best, all$lambda[which.min(all$ebic)], loop / numbers[3])))
