"""The schemas that answers are judged by: JSON Schema documents and Pydantic models."""
