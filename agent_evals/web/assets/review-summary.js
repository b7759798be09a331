// Shows a review's results. `caseLink` makes a link of an item.
function reviewSummary(summary, caseLink) {
  const {agreement, disputes, runs} = summary;
  const named = (label) => summary.is_comparison && runs.length ? {a: runs[0], b: runs[1]}[label] ?? label : label;
  const what = summary.is_comparison ? `Share of the wins of ${runs[1] ?? "run b"}, ties aside` : "Passed";
  const said = (items) => table(["case", "reviewer", "answer", "reason"], items.flatMap((item) => item.answers.map((answer, i) =>
    [i === 0 && caseLink(item), answer.reviewer || "unnamed", named(answer.label), h("span.text", answer.reason)])));
  const reasons = summary.reasons.filter((item) => !disputes.some((each) => each.number === item.number));
  return [
    card(`${summary.answered} of ${count(summary.total, "case")} answered`,
      summary.conclusion && h("p.text", h("b", summary.conclusion)),
      summary.rate !== null && h("p", h("b", `${what}: ${percent(summary.rate)}`),
        summary.low !== null && [" (", term("interval", "95% interval"), ` ${span(summary.low, summary.high, percent)})`],
        !summary.is_comparison && summary.counts.disputed && `. That counts ${count(summary.counts.disputed, "disputed case")} as not passed.`),
      h("p", joined(Object.entries(summary.counts).map(([label, size]) => `${named(label)}: ${size}`))),
      h("p.muted", joined(Object.entries(summary.reviewers).map(([name, size]) => `${name || "unnamed"} answered ${size}`))),
      agreement && h("p", `The reviewers agree on ${agreement.unanimous} of ${count(agreement.items, "case")} (`, term("alpha"), ` ${number(agreement.alpha)}).`),
      Object.entries(summary.left_out).map(([why, ids]) => longText("p.warning.text", `Left out, as ${why}: ${ids.join(", ")}`))),
    disputes.length > 0 && card("Disputes", said(disputes)),
    reasons.length > 0 && card("Reasons", said(reasons)),
  ];
}
