- id: soon-after
  turns: [My locker is 18., Please unlock it.]
- id: much-later
  turns: [My locker is 18., The water is warm today., I lost my key., Please unlock it.]
- id: corrected
  turns: [My locker is 18., "Sorry, I meant 21.", I lost my key., Please unlock it.]
  expected: {remembers: 21}
