package model

import (
	"iter"
	"strings"
)

// A Message is one turn of a conversation.
type Message struct {
	// Role is "system", "user", "assistant", or "tool" for the result of a call.
	Role    string
	Content string
	// Reasoning is what the assistant thought before it answered. Templates get it as reasoning_content and as thinking.
	Reasoning string
	// ToolCalls are those that the assistant makes in this turn.
	ToolCalls []ToolCall
	// Name and ToolCallID say which tool, and which call, a result is of. Some templates need one of them.
	Name, ToolCallID string
}

// A ToolCall is the assistant's request to run a tool.
type ToolCall struct {
	ID, Name string
	// Arguments is the text of a JSON object, such as `{"city": "Oslo"}`.
	Arguments string
}

// A Tool is a function that the model may ask to have run.
type Tool struct {
	Name, Description string
	// Parameters is the text of a JSON schema for its arguments. It is empty if there are none.
	Parameters string
}

// ChatOptions say how a conversation is laid out for the model.
type ChatOptions struct {
	Tools []Tool
	// Variables are more of the template's, such as enable_thinking or documents. It gets what encoding/json makes of each.
	Variables map[string]any
	// Template is the name of one of the model's templates, or the text of another. If it is empty,
	// it is the model's default, or with Tools the one named tool_use, if there is one.
	Template string
	// Continue leaves the last message open, so that the model goes on with it.
	Continue bool
	// NoGenerationPrompt ends the text after the last message, and does not start the assistant's reply.
	NoGenerationPrompt bool
	// TrustMessages lets a special token that is written out in a message become that token, as transformers
	// does by default. Without it such text stays text, so a message cannot end its turn and forge another.
	TrustMessages bool
}

// Chat returns the assistant's reply to a conversation, which the model's own chat template lays out.
// Unlike [LanguageModel.Generate], it samples as the model's generation_config.json says, unless
// Greedy is set, and it takes the reply's greatest length from there too.
//
//	lm.Chat([]model.Message{{Role: "user", Content: "Hi"}}, model.GenerateOptions{MaxTokens: 32})
func (m *LanguageModel) Chat(messages []Message, options ...GenerateOptions) string {
	var reply strings.Builder
	m.reply("Chat", messages, options, func(piece string) bool {
		reply.WriteString(piece)
		return true
	})
	return reply.String()
}

// StreamChat gives [LanguageModel.Chat]'s reply as it is made, in pieces of whole characters.
// Leaving the loop stops the model.
func (m *LanguageModel) StreamChat(messages []Message, options ...GenerateOptions) iter.Seq[string] {
	return func(yield func(string) bool) { m.reply("StreamChat", messages, options, yield) }
}

func (m *LanguageModel) reply(op string, messages []Message, options []GenerateOptions, yield func(piece string) bool) {
	t, o := m.needTokenizer(op), oneOf(op, options)
	prompt := t.encodeChat(op, messages, o.Chat)
	// A new reply is a text of its own, so it does not start with the space of its first token.
	var before []int
	if o.Chat.Continue {
		before = prompt
	}
	g := m.newGeneration(op, [][]int{prompt}, m.config.generation.forChat(op, o, len(prompt)))
	g.runToText(t, [][]int{before}, func(_ int, piece string) bool { return yield(piece) })
}
