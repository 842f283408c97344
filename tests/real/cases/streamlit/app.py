import streamlit as st
from clerk import answer

if question := st.query_params.get("q"):
    st.chat_message("assistant").write(answer(question))
