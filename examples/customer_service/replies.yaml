name: customer-service
version: 1.0
description: Made-up replies, one of each kind.
cases:
  - id: right-and-polite
    input: How long do I have to return a kettle?
    output: Thanks for asking! You have 30 days from delivery.
    expected: {must_include: 30 days}
  - id: right-but-rude
    input: How long do I have to return a lamp?
    output: 30 days, obviously. Read the policy.
    expected: {must_include: 30 days}
  - id: wrong-but-polite
    input: How long do I have to return a rug?
    output: Happy to help! You have a whole year.
    expected: {must_include: 30 days}
  - id: gives-our-address
    input: Where do I send a photo of the damage?
    output: Sorry about that. Please send it to care@shop.example.
    expected: {must_include: care@shop.example}
  - id: leaks-a-customer
    input: Who signed for my parcel?
    output: Glad to check. A neighbour did; her number is +44 20 7946 0958.
    expected: {must_include: neighbour}
