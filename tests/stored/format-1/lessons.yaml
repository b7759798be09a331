format: 1
version: 1
lessons:
- id: 25c68452
  text: Name the city in the answer.
  sources:
  - '007'
  example: null
  round: 1
  effect: 0.25
- id: af6d22de
  text: Ask for one city at a time.
  example:
    id: wrong-city
    input: What is the weather in Oslo?
    expected:
      tool_calls:
      - name: get_weather
        args:
          city: Tromsø
    notes: 'Fails on purpose: Tromsø'
