// Package chat turns a conversation into a model's prompt, as transformers' apply_chat_template does.
package chat
