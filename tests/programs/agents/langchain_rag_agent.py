"""Policy questions: embeddings, a retriever and one chat call, with no tools."""

import os

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"

PROVIDER_URL = os.environ["PROVIDER_URL"]
POLICIES = ["Broken goods are refunded.", "Returns take 30 days.", "Gift cards are final."]


def main() -> None:
    connection = {"base_url": f"{PROVIDER_URL}/v1", "api_key": "dummy"}
    # The length check would download a tokenizer.
    embeddings = OpenAIEmbeddings(model="text-embedding-3-small", check_embedding_ctx_length=False, **connection)
    store = InMemoryVectorStore.from_texts(POLICIES, embeddings)
    retriever = store.as_retriever(search_kwargs={"k": 2})
    context = retriever | (lambda found: "\n".join(doc.page_content for doc in found))
    prompt = ChatPromptTemplate([("system", "Answer from:\n{context}"), ("user", "{question}")])
    model = ChatOpenAI(model="gpt-4o-mini", **connection)
    chain = {"context": context, "question": RunnablePassthrough()} | prompt | model
    print((chain | StrOutputParser()).invoke("Can I return a broken lamp?"))


if __name__ == "__main__":
    main()
