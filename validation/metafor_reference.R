# Writes the reference values of tests/effects/test_measures.py, with metafor 4.8:
#
#     Rscript validation/metafor_reference.R > validation/metafor_reference.json
#
# Each case has a table, the keywords of `analyse`, and metafor's result. The tables are the published
# figures of Normand (1999), Hart et al. (1999) and Niel-Weise et al. (2007, 2008), via the package metadat.
suppressMessages(library(metafor))

format_array <- function(values) sprintf("[%s]", paste(sprintf("%.12g", values), collapse = ", "))
format_object <- function(fields, separator = ", ") {
  sprintf("{%s}", paste(sprintf('"%s": %s', names(fields), fields), collapse = separator))
}
format_case <- function(table, options, fit) {
  format_object(c(
    table = format_object(sapply(table, format_array)),
    options = options,
    estimate = format_array(fit$yi),
    variance = format_array(fit$vi),
    pooled = format_array(c(fit$beta, fit$ci.lb, fit$ci.ub, fit$tau2))
  ), ",\n  ")
}
fit_reml <- function(effects) {
  effects <- effects[!is.na(effects$yi), ]
  rma(effects, test = "knha", control = list(threshold = 1e-11 * median(effects$vi), maxiter = 1000))
}
format_reml_case <- function(table, measure, effects) {
  format_case(table, sprintf('{"measure": "%s", "interval": "knha"}', measure), fit_reml(effects))
}

stays <- with(dat.normand1999, data.frame(mean = m1i, sd = sd1i, n = n1i))
strokes <- with(dat.hart1999, data.frame(x1i, t1i, x2i, t2i))
# A row with no events is added to the published ones.
infections <- rbind(with(dat.nielweise2008, data.frame(x1i, t1i, x2i, t2i)), c(0, 500, 0, 90))
treated_infections <- with(infections, data.frame(events = x1i, person_time = t1i))
catheters <- with(dat.nielweise2007, data.frame(ai, n1i, ci, n2i))

cases <- c(
  MEAN = format_reml_case(stays, "MEAN", with(stays, escalc("MN", mi = mean, sdi = sd, ni = n))),
  IR = format_reml_case(
    treated_infections, "IR", with(treated_infections, escalc("IRLN", xi = events, ti = person_time))
  )
)
for (measure in c("IRR", "IRD")) {
  for (name in c("strokes", "infections")) {
    table <- get(name)
    effects <- with(table, escalc(measure, x1i = x1i, t1i = t1i, x2i = x2i, t2i = t2i, drop00 = measure == "IRR"))
    cases[paste(measure, name)] <- format_reml_case(table, measure, effects)
  }
}
for (measure in c("OR", "RR", "RD")) {
  effects <- with(catheters, escalc(measure, ai = ai, n1i = n1i, ci = ci, n2i = n2i, drop00 = measure != "RD"))
  cases[paste(measure, "catheters")] <- format_reml_case(catheters, measure, effects)
}
# These arguments make metafor's Mantel-Haenszel method equal to RevMan's.
revman_fit <- suppressWarnings(rma.mh(
  measure = "OR", ai = ai, n1i = n1i, ci = ci, n2i = n2i, data = catheters,
  add = c(0.5, 0.5), to = c("only0", "only0"), drop00 = c(TRUE, TRUE)
))
cases["RevMan M-H"] <- format_case(catheters, "{}", revman_fit)
cat(format_object(cases, ",\n "), "\n", sep = "")
