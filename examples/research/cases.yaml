- id: heat-pumps
  input: Are heat pumps worth it? Write a report.
  expected: {must_include: [grants]}
