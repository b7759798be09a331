name: weather
version: '1.0'
metadata:
  team: support
cases:
- id: '007'
  input: What is the weather in Oslo?
  expected:
    tool_calls:
    - name: get_weather
      args:
        city:
          $any_of:
          - Oslo
          - oslo
    must_include:
    - Oslo
    max_steps: 4
  tags:
  - smoke
  category: weather
  difficulty: easy
  split: test
  metadata:
    owner: qa
  created_at: '2026-12-26'
- id: wrong-city
  input: What is the weather in Oslo?
  expected:
    tool_calls:
    - name: get_weather
      args:
        city: Tromsø
  notes: 'Fails on purpose: Tromsø'
- id: two-turns
  turns:
  - Hello
  - input: What is the weather in Oslo?
    expected:
      required_tools:
      - get_weather
