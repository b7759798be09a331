- id: refund
  input: Please refund order A1
  expected:
    agents: [billing]
    tool_calls: [{name: refund, agent: billing}]
- id: repair
  input: The lamp is broken in order A2
  expected:
    agents: [tech]
    tool_calls: [{name: book_repair, agent: tech}]
- id: refund-broken
  input: The lamp is broken, so refund order A3
  expected:
    agents: [billing]
    tool_calls: [{name: refund, agent: billing}]
