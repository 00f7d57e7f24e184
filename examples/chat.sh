#!/bin/sh
# Usage: examples/chat.sh [URL [MODEL]]
# Prints a whole reply as JSON. Add "stream": true to get it token by token.
url=${1:-http://127.0.0.1:8080}
model=${2:-HuggingFaceTB/SmolLM2-135M-Instruct}

curl --silent --show-error --fail-with-body --no-buffer --write-out '\n' \
  --header 'Content-Type: application/json' --data @- "$url/v1/chat/completions" <<JSON
{
  "model": "$model",
  "messages": [{"role": "user", "content": "What is the capital of France?"}],
  "temperature": 0
}
JSON
