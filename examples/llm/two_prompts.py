"""Does a question or a sentence to complete get a country's capital out of a small model?

    pip install huggingface-hub safetensors tokenizers
    python examples/llm/two_prompts.py

The first run downloads the model (270 MB). A second one reads the cache and loads no model.
"""

from pathlib import Path

from hydra_zen import builds
from smollm import SmolLM

from mushin.llm import compare_llms

QUESTION = "What is the capital of {}?"
CLOZE = "Complete the sentence: The capital city of {} is"


def mentions(output, reference):
    return reference.casefold() in output.casefold()


if __name__ == "__main__":
    result = compare_llms(
        {"question": builds(SmolLM, prompt=QUESTION), "cloze": builds(SmolLM, prompt=CLOZE)},
        Path(__file__).with_name("capitals.csv"),
        {"mentions": mentions, "token_f1": "token_f1"},
        seeds=range(2),
        batch_size=20,
        cache="outputs/llm-cache",
    )
    print(result)
    print(result.data["output"].isel(seed=0, item=slice(5)).to_pandas().T.to_string())
