"""An edit distance that shares no code with the product."""


def compute_levenshtein(first_tokens, second_tokens):
    row = list(range(len(second_tokens) + 1))
    for row_index, old in enumerate(first_tokens, 1):
        previous, row = row, [row_index]
        for index, new in enumerate(second_tokens, 1):
            row.append(min(previous[index] + 1, row[-1] + 1, previous[index - 1] + (old != new)))
    return row[-1]
