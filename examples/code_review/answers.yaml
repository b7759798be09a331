- id: clean
  input: Write mean(values).
  metadata: {function: mean}
  output: |
    ```python
    def mean(values: list[float]) -> float:
        """The arithmetic mean."""
        return sum(values) / len(values)
    ```
- id: bare
  input: Write double(n).
  metadata: {function: double}
  output: "def double(n): return 2 * n"
- id: risky
  input: Write calculate(formula).
  metadata: {function: calculate}
  output: |
    open("was-run", "w")

    def calculate(formula: str) -> float:
        """The value of a formula."""
        return eval(formula)
- id: broken
  input: Write half(n).
  metadata: {function: half}
  output: "def half(n: return n / 2"
