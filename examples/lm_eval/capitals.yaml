# Scores each choice as a continuation of the question. See docs/clients.md.
task: capitals
dataset_path: json
dataset_kwargs:
  data_files:
    test: examples/lm_eval/capitals.jsonl
test_split: test
output_type: multiple_choice
doc_to_text: "The capital of {{country}} is the city of"
doc_to_choice: choices
doc_to_target: answer
metric_list:
  - metric: acc
