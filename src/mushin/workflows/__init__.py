"""The sweep decorator and the workflow classes."""
