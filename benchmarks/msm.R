# Fits the panels with msm, and prints a line for each: its name, its seconds and -2 log-likelihood.
suppressMessages(library(msm))
folder <- commandArgs(trailingOnly = TRUE)[1]
cav <- read.csv(file.path(folder, "cav.csv"))
fev <- read.csv(file.path(folder, "fev.csv"))

seen <- rbind(c(0, 0.25, 0, 0.25), c(0.166, 0, 0.166, 0.166), c(0, 0.25, 0, 0.25), c(0, 0, 0, 0))
hidden <- rbind(c(0, 0.148, 0, 0.0171), c(0, 0, 0.202, 0.081), c(0, 0, 0, 0.126), c(0, 0, 0, 0))
errors <- rbind(c(0, 0.1, 0, 0), c(0.1, 0, 0.1, 0), c(0, 0.1, 0, 0), c(0, 0, 0, 0))
lungs <- rbind(c(0, exp(-6), exp(-9)), c(0, 0, exp(-6)), c(0, 0, 0))

heart <- function(...) msm(state ~ years, subject = PTNUM, data = cav, deathexact = 4, ...)
fits <- list(
  seen = function() heart(qmatrix = seen),
  sex = function() heart(qmatrix = seen, covariates = ~sex),
  change = function() heart(qmatrix = seen, pci = 5),
  hidden = function() heart(qmatrix = hidden, ematrix = errors),
  lungs = function() {
    msm(fev ~ days,
      subject = ptnum, data = fev, qmatrix = lungs, deathexact = 3,
      hmodel = list(hmmNorm(mean = 100, sd = 16), hmmNorm(mean = 54, sd = 18), hmmIdent(999)),
      hcovariates = list(~acute, ~acute, NULL), hcovinits = list(-8, -8, NULL), hconstraint = list(acute = c(1, 1))
    )
  }
)
for (name in names(fits)) {
  seconds <- replicate(2, system.time(fit <<- fits[[name]]())[["elapsed"]])
  cat(name, min(seconds), format(fit$minus2loglik, digits = 12), "\n")
}
