"""The `aimed` attack: a black-box search for a few edits that flip each correct prediction.

In TextAttack's terms, `transformations` and `insertion_candidates` are the transformation,
`tokenized_text` and `entailment_constraint` hold the constraints, `margin_scaler` is the goal
function, and `batch_search` and `item_search` are the search method. A linear `surrogate`, fitted
on the labels in `prior`, ranks the edits in `candidates` and `edit_planner`, and is updated after
each batch of queries.

The modules share these terms:

- An *edit* inserts, deletes or replaces one token.
- A *perturbation* is one or more edits at one position, such as an inserted phrase.
- A *plan* is a set of compatible perturbations within the edit budget. It costs one query.
- A *gap* is a position between tokens. Token `i` lies between the gaps `i` and `i + 1`.
- A *margin* is the score's distance from the threshold in logits, negative after a flip.
- A *gain* is the reduction of the margin that the surrogate predicts.
- A *direction* is 1 to raise the score of a real item, and -1 to lower that of a fake item.
"""
