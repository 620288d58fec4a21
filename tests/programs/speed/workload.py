"""Exercise much of the interpreter, and print what does not vary from run to run."""

import ast
import collections
import difflib
import hashlib
import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def digest(module):
    source = Path(module.__file__).read_text()
    tree = ast.parse(source)
    compile(tree, "source", "exec")
    words = collections.Counter(re.findall(r"\w+", ast.unparse(tree)))
    copy = pickle.loads(pickle.dumps(json.loads(json.dumps(words))))
    numbers = [f"{count**40 / 7**30:.9g}" for count in copy.values()]
    return hashlib.sha256(repr((sorted(copy.items()), numbers)).encode()).hexdigest()


with ThreadPoolExecutor(3) as pool:
    print("RESULT", *pool.map(digest, (collections, difflib, json)))
