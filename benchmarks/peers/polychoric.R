# Rscript polychoric.R FOLDER N P RESAMPLES
# Reads the items in FOLDER/data and writes lavaan's matrix to FOLDER/matrix. Prints its time, and the time of
# one resample with qgraph.
suppressMessages({
  library(lavaan)
  library(qgraph)
})
arguments <- commandArgs(TRUE)
numbers <- as.numeric(arguments[-1])
n <- numbers[1]
data <- matrix(readBin(file.path(arguments[1], "data"), "double", n * numbers[2]), n, byrow = TRUE)
data <- as.data.frame(data)
seconds <- function(call) system.time(suppressWarnings(call))[["elapsed"]]

polychoric <- function(items) lavCor(items, ordered = names(items), missing = "pairwise")
invisible(polychoric(data[1:3]))
once <- seconds(x <- polychoric(data))
writeBin(as.numeric(x), file.path(arguments[1], "matrix"))
set.seed(0)
loop <- seconds(for (k in seq_len(numbers[3])) {
  EBICglasso(cor_auto(data[sample(n, replace = TRUE), ], verbose = FALSE), n, verbose = FALSE)
})
cat(sprintf("%.12g", c(once, loop / max(numbers[3], 1))))
