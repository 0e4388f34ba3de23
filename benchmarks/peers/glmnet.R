# Rscript glmnet.R: fits regression paths on request, as benchmarks/regression_peers.py describes.
# glmnet cannot be interrupted, so the time limit is ignored.
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1) # Or it ends the path early.
FAMILIES <- c(linear = "gaussian", logistic = "binomial", multinomial = "multinomial", poisson = "poisson")
EBIC_GAMMA <- 0.25

numbers <- function(name) readBin(name, "double", file.size(name) / 8)

trace <- function(x, y, family) {
  glmnet(x, y, FAMILIES[[family]], lambda = values, standardize = FALSE, thresh = tolerance, maxit = 1e7)
}

item_by_item <- function() {
  lapply(seq_len(p), function(j) {
    fit <- trace(x[, -j], y[, j], "logistic")
    ebic <- deviance(fit) + fit$df * (log(n) + 2 * EBIC_GAMMA * log(p - 1))
    fit$chosen <- fit$beta[, which.min(ebic)]
    fit
  })
}

# Columns of y, by intercept and coefficients, by values. Values that were not reached stay NaN.
stacked <- function(fit) {
  answer <- array(NaN, c(k, p + 1, length(values)))
  for (j in seq_len(k)) {
    rows <- seq_len(p + 1)
    if (family == "items") {
      part <- coef(fit[[j]])
      answer[j, j + 1, ] <- 0
      rows <- rows[-(j + 1)]
    } else {
      part <- if (k == 1) rbind(fit$a0, fit$beta) else rbind(fit$a0[j, ], fit$beta[[j]])
    }
    answer[j, rows, seq_len(ncol(part))] <- as.matrix(part)
  }
  answer
}

requests <- file("stdin", "r")
while (length(request <- readLines(requests, 1))) {
  words <- strsplit(request, " ")[[1]]
  family <- words[1]
  n <- as.numeric(words[3])
  p <- as.numeric(words[4])
  tolerance <- as.numeric(words[5])
  x <- if (words[2] == "sparse") {
    sparseMatrix(numbers("indices") + 1, p = numbers("indptr"), x = numbers("data"), dims = c(n, p))
  } else {
    matrix(numbers("X"), n)
  }
  y <- drop(matrix(numbers("y"), n))
  k <- NCOL(y)
  values <- numbers("values")

  best <- c(Inf, Inf)
  for (round in seq_len(as.numeric(words[6]))) {
    used <- sum(proc.time()[1:2])
    started <- Sys.time()
    fit <- suppressWarnings(if (family == "items") item_by_item() else trace(x, y, family))
    best <- pmin(best, c(as.numeric(Sys.time() - started, units = "secs"), sum(proc.time()[1:2]) - used))
  }
  writeBin(as.vector(stacked(fit)), "answer")
  cat(best, "\n")
  flush(stdout())
}
