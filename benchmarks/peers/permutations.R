# Rscript permutations.R FOLDER N P FIRST PERMUTATIONS
# Reads the items in FOLDER/data, whose FIRST rows are one group. Prints the two statistics of the network
# comparison test, and the time of one permutation with qgraph.
suppressMessages(library(qgraph))
arguments <- commandArgs(TRUE)
numbers <- as.numeric(arguments[-1])
n <- numbers[1]
data <- matrix(readBin(file.path(arguments[1], "data"), "double", n * numbers[2]), n, byrow = TRUE)
data <- as.data.frame(data)

network <- function(rows) {
  suppressWarnings(EBICglasso(cor_auto(data[rows, ], verbose = FALSE), length(rows), verbose = FALSE))
}
statistics <- function(order) {
  first <- network(order[seq_len(numbers[3])])
  second <- network(order[-seq_len(numbers[3])])
  c(abs(sum(abs(first)) - sum(abs(second))) / 2, max(abs(first - second)))
}

observed <- statistics(seq_len(n))
set.seed(0)
loop <- system.time(for (k in seq_len(numbers[4])) statistics(sample(n)))[["elapsed"]]
cat(sprintf("%.12g", c(observed, loop / numbers[4])))
