#!/bin/sh
# Create a virtual environment with TextAttack and WordNet: sh textattack.sh PYTHON DIRECTORY
set -eu
"$1" -m venv "$2"
install="$2/bin/python -m pip install --quiet --disable-pip-version-check"
$install -r "$(dirname "$0")/textattack.txt"
$install --no-deps textattack==0.3.11 flair==0.15.1 bert-score==0.3.13

corpora="stopwords wordnet omw-1.4"
if command -v micromamba > /dev/null; then
    micromamba create --yes --quiet --no-deps -p "$2/conda" -c conda-forge nltk_data
    mkdir -p "$2/nltk_data/corpora"
    for corpus in $corpora; do
        cp -RL "$2/conda/lib/nltk_data/corpora/$corpus" "$2/nltk_data/corpora/"
    done
    rm -r "$2/conda"
    chmod -R go-w "$2/nltk_data" # NLTK reads only regular files that only their owner can write
else
    "$2/bin/python" -m nltk.downloader -d "$2/nltk_data" $corpora
fi
