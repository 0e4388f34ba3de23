# Rscript huge.R FOLDER N P path|stars
# Reads the samples in FOLDER/data and the levels in FOLDER/lam, and prints the time in seconds.
# `path` writes FOLDER/precision. `stars` writes FOLDER/rows and FOLDER/instability, and prints its lambda too.
suppressMessages(library(huge))
arguments <- commandArgs(TRUE)
at <- function(name) file.path(arguments[1], name)
n <- as.numeric(arguments[2])
data <- matrix(readBin(at("data"), "double", n * as.numeric(arguments[3])), n, byrow = TRUE)
lam <- readBin(at("lam"), "double", 1000)
elapsed <- function() as.numeric(Sys.time() - started, units = "secs")

if (arguments[4] == "path") {
  s <- cor(data)
  started <- Sys.time()
  path <- huge(s, lambda = lam, method = "glasso", verbose = FALSE)
  cat(elapsed())
  writeBin(unlist(lapply(path$icov, as.vector)), at("precision"))
} else {
  started <- Sys.time()
  path <- huge(data, lambda = lam, method = "glasso", verbose = FALSE)
  set.seed(0)
  chosen <- huge.select(path, criterion = "stars", verbose = FALSE)
  cat(sprintf("%.17g", c(elapsed(), chosen$opt.lambda)))
  writeBin(chosen$variability, at("instability"))
  # The same seed gives the subsamples that huge.select drew.
  set.seed(0)
  size <- floor(n * if (n > 144) 10 * sqrt(n) / n else 0.8)
  writeBin(as.numeric(replicate(20, sample(n, size))) - 1, at("rows"))
}
