"""Usage: python examples/chat.py [URL [MODEL]]

Streams a reply with the official client: pip install openai
"""

import sys

from openai import OpenAI

url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8080"
client = OpenAI(base_url=f"{url}/v1", api_key="unused")
stream = client.chat.completions.create(
    model=sys.argv[2] if len(sys.argv) > 2 else client.models.list().data[0].id,
    messages=[{"role": "user", "content": "What is the capital of France?"}],
    temperature=0,
    stream=True,
)
for chunk in stream:
    print(chunk.choices[0].delta.content, end="", flush=True)
print()
