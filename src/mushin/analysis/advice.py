"""The library's advice, respelled for a command's options or an MCP tool's arguments.

Messages also quote users' labels, so each pattern holds enough of its sentence to match nothing
else. A test provokes every one of them from the library.
"""

import re

# Each has the library's words, the command's, and the tool's; `None` leaves them as they are.
# In the command's, `%` stands for the suffix of the side that a mistake is about.
PHRASES = (
    (r"load\(path, run=(\d+)\)", r"--run% \1", r'{"run": \1}'),
    (r"load\(path, where=\{'lr': 0.1\}\)", "--where% lr=0.1", '{"where": {"lr": 0.1}}'),
    (r"(?m)^  run=(\d+):", r"  --run% \1:", r'  {"run": \1}:'),
    (r"^run=(\S+ does not name)", r"--run% \1", r"`run` \1"),
    (r"^where=\{.*\} does", "--where% does", "`where` does"),
    (r"^run= and where= choose", "--run% chooses", "`run` chooses"),
    (
        r"resume=True\), or select a complete slice\. allow_incomplete=True",
        "resume=True), or select a complete slice with --where. --allow-incomplete",
        'resume=True), or select a complete slice with `where`. {"allow_incomplete": true}',
    ),
    (
        r"\bnan_policy='(\w+)'(?= gives| leaves| for runs| is not)",
        r"--nan-policy \1",
        r'{"nan_policy": "\1"}',
    ),
    (r"`(by|over|step|dims|metrics|reference|decimal|x)`", r"--\1", None),
    (r"Set `task` to", "Set --tasks to", None),
    (r"Use test='(\w+)' or test='(\w+)'", r"Use --test \1 or --test \2", None),
    (r"(^|Use |: not )(at|test|correction|family|alpha)=('[^']*'|[\d.e-]+)", r"\1--\2 \3", None),
    (r", use over=None\.", ", use --over none.", None),
    (r"with ds\.mushin\.sel\((.*)=\.\.\.\), or keep the best .*", r"with --where \1=VALUE.", None),
)


def as_options(message: str, suffix: str = "") -> str:
    """`message` for a command, in which `--run` and `--where` end in `suffix`."""
    for pattern, options, _ in PHRASES:
        message = re.sub(pattern, options.replace("%", suffix), message)
    return message


def as_arguments(message: str) -> str:
    """`message` for the client of an MCP tool."""
    for pattern, _, arguments in PHRASES:
        message = re.sub(pattern, arguments, message) if arguments else message
    return message
