"""Run a TextAttack recipe in its own environment, against a target in the parent process.

The processes exchange JSON Lines. The parent sends the job. This process sends lists of texts,
receives the scores of each list, and finally sends the results. Its CPU time excludes the target.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

parent_pipe, sys.stdout = sys.stdout, sys.stderr


def send_message(message):
    print(json.dumps(message), file=parent_pipe, flush=True)


def main():
    import nltk
    import numpy as np

    nltk.download = lambda *_, **__: True  # its data is installed already
    import textattack
    from textattack.attack_recipes import DeepWordBugGao2018, PWWSRen2019
    from textattack.constraints.overlap import MaxWordsPerturbed

    class ParentProcessModel(textattack.models.wrappers.ModelWrapper):
        model = None

        def __call__(self, texts):
            send_message(list(texts))
            p_fake = np.array(json.loads(input()))
            return np.column_stack([1 - p_fake, p_fake])

    job = json.loads(input())
    textattack.shared.utils.set_seed(0)
    recipe = {"DeepWordBug": DeepWordBugGao2018, "PWWS": PWWSRen2019}[job["recipe"]].build(
        ParentProcessModel()
    )
    edit_constraint = MaxWordsPerturbed(max_num_words=job["edits"])
    constraints = [*recipe.pre_transformation_constraints, *recipe.constraints, edit_constraint]
    attack = textattack.Attack(
        recipe.goal_function, constraints, recipe.transformation, recipe.search_method
    )
    response = {}
    if job["recipe"] == "PWWS":
        look_up_synonyms = recipe.transformation._get_replacement_words
        look_up_synonyms("warm")  # loads WordNet before the timer starts
        start_time = time.process_time()
        words = {
            word for text, _ in job["items"] for word in textattack.shared.AttackedText(text).words
        }
        stop_words = set(nltk.corpus.stopwords.words("english"))
        response["synonyms"] = {word: sorted(look_up_synonyms(word)) for word in words - stop_words}
        response["look_up_seconds"] = time.process_time() - start_time
    start_time = time.process_time()
    results = [attack.attack(text, label) for text, label in job["items"]]
    response["seconds"] = time.process_time() - start_time
    send_message(response | {"texts": [result.perturbed_text() for result in results]})


with tempfile.TemporaryDirectory() as cache_directory:
    Path(cache_directory, "post_install_check_3").touch()  # otherwise it downloads models on import
    os.environ["TA_CACHE_DIR"] = cache_directory
    main()
