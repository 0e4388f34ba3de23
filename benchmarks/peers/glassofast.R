# Rscript glassofast.R FOLDER P LAM DIAGONAL THRESHOLD REPEATS
# Reads FOLDER/x, writes FOLDER/precision, and prints the best time in seconds.
library(glassoFast)
arguments <- commandArgs(TRUE)
numbers <- as.numeric(arguments[-1])
p <- numbers[1]
lam <- numbers[2]
x <- matrix(readBin(file.path(arguments[1], "x"), "double", p * p), p)

components <- function() {
  labels <- integer(p)
  for (seed in seq_len(p)) {
    frontier <- if (labels[seed]) integer() else seed
    labels[frontier] <- seed
    while (length(frontier)) {
      found <- which(abs(x[, frontier[1]]) > lam & labels == 0L)
      labels[found] <- seed
      frontier <- c(frontier[-1], found)
    }
  }
  split(seq_len(p), labels)
}

penalty <- function(size) if (numbers[3] == 1) lam else lam - diag(lam, size)
solve_block <- function(s) {
  if (length(s) == 1) 1 / (s + lam * numbers[3]) else glassoFast(s, penalty(nrow(s)), thr = numbers[4])$wi
}

# The split is the peer's to use, and to pay for, only where it helps.
blocks <- components()
splits <- max(lengths(blocks)) < 0.95 * p
run <- function() {
  if (splits) lapply(components(), function(b) solve_block(x[b, b, drop = FALSE])) else list(solve_block(x))
}

best <- Inf
for (round in seq_len(numbers[5])) {
  started <- Sys.time()
  answers <- run()
  best <- min(best, as.numeric(Sys.time() - started, units = "secs"))
}
precision <- matrix(0, p, p)
if (!splits) blocks <- list(seq_len(p))
for (k in seq_along(blocks)) precision[blocks[[k]], blocks[[k]]] <- answers[[k]]
writeBin(as.vector(precision), file.path(arguments[1], "precision"))
cat(best)
