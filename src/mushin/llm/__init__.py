"""Compare LLM systems on the same items, with paired statistics and a cache of their outputs.

Example:
    >>> from mushin.llm import compare_llms
    >>> compare_llms({"short": ask_short, "long": ask_long}, "questions.jsonl", "exact_match")
"""

from mushin.llm.comparison import compare_llms
from mushin.llm.judge import llm_judge
from mushin.llm.replies import read_score
from mushin.llm.scores import compare_scores

__all__ = ["compare_llms", "compare_scores", "llm_judge", "read_score"]
