"""The one judge: the contract, the evidence, the clauses and the result."""
