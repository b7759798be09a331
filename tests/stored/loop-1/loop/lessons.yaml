format: 2
version: 1
lessons:
- id: b5d20df6
  text: 'When asked "My lamp broke": answer "Noted.".'
  sources:
  - lamp
  example:
    id: lamp
    input: My lamp broke
    expected:
      output: Noted.
  round: 1
  effect: 1.0
  helped: 1
