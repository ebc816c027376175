# Records R's model.matrix for the formulas of tests/data/test_formulas_as_in_r.py.
# In this folder: Rscript model_matrices.R
library(splines)
rows <- read.csv("model_matrices.csv", stringsAsFactors = TRUE)
rows$day <- as.Date(rows$day)
formulas <- c(
  "~ a + b", "~ 0 + a", "~ a - 1", "~ a * b - a", "~ (a + b + sex)^2", "~ (a + b) / sex", "~ site / a",
  "~ sex", "~ 0 + sex", "~ sex * site", "~ sex:site", "~ 0 + sex:site", "~ sex + sex:site", "~ a:site",
  "~ a + a:site", "~ 0 + sex + site", "~ a:sex + b:site", "~ factor(dose)", "~ factor(dose):a",
  "~ flag", "~ 0 + flag", "~ flag:a", "~ flag * a", "~ flag:sex", "~ I(b > 3):a", "~ 0 + I(b > 3)",
  "~ I(sex == 'm'):a", "~ I(flag):a", "~ flag:a + I(b > 3):a", "~ I((b > 3) * a)", "~ I(a^2 / b)", "~ I(-a^2)",
  "~ log(b) + log1p(b) + sqrt(b)", "~ log2(b) + exp(a)", "~ log10(b) + abs(a)", "~ sin(a) + cos(pi * a)",
  "~ 0 + scale(b)", "~ poly(a, 3)", "~ 0 + poly(a, 2)", "~ poly(a, 2):sex", "~ day", "~ 0 + day",
  "~ bs(tied, df = 5)", "~ 0 + bs(b, df = 4)", "~ bs(b)", "~ bs(b, df = 4, degree = 2):sex",
  "~ ns(tied, df = 4)", "~ 0 + ns(b, df = 3)", "~ ns(b, 1)", "~ ns(b, df = 2):sex", "~ ns(b, df = 2) * flag",
  "~ ns(a, df = 2):ns(b, df = 2)", "~ ns(day, df = 3)", "~ 0 + ns(b, knots = c(2, 4))", "~ 0 + bs(b, knots = c(2, 4))"
)
lines <- sapply(formulas, function(text) {
  columns <- apply(signif(model.matrix(as.formula(text), rows), 11), 2, paste, collapse = ",")
  sprintf('"%s": [%s]', text, paste0("[", columns, "]", collapse = ","))
})
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "model_matrices.json")
