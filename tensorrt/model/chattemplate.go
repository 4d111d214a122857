package model

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/tensorrt/model/internal/chat"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// RenderChat returns the text that the model's chat template makes of a conversation, as
// transformers' apply_chat_template does with add_generation_prompt. It takes at most one set of options.
func (t *Tokenizer) RenderChat(messages []Message, options ...ChatOptions) string {
	const op = "RenderChat"
	o := oneOf(op, options)
	return withFormat(t, op, o, func(ctx context.Context, f *chat.Format) (string, error) {
		return f.Text(ctx, chatMessages(messages), o.ending())
	})
}

// EncodeChat returns the tokens that [LanguageModel.Chat] gives the model. They are those of
// [Tokenizer.RenderChat]'s text, except that special tokens within the messages stay ordinary text.
func (t *Tokenizer) EncodeChat(messages []Message, options ...ChatOptions) []int {
	return t.encodeChat("EncodeChat", messages, oneOf("EncodeChat", options))
}

func (t *Tokenizer) encodeChat(op string, messages []Message, o ChatOptions) []int {
	return withFormat(t, op, o, func(ctx context.Context, f *chat.Format) ([]int, error) {
		return f.Tokens(ctx, chatMessages(messages), o.ending())
	})
}

// LabelChat returns the tokens of a finished conversation, and labels for tuning on it. A label is
// the token itself in the assistant's turns, and -100, which [LanguageModel.Loss] leaves out, elsewhere.
func (t *Tokenizer) LabelChat(messages []Message, options ...ChatOptions) (ids, labels []int) {
	rows := t.labelChats("LabelChat", [][]Message{messages}, options)
	return rows[0].ids, rows[0].labels
}

// LabelChats is [Tokenizer.LabelChat] for a batch, as [conversations, length] tensors for [LanguageModel.Loss].
// Shorter rows are padded at their ends, where the labels are -100.
func (t *Tokenizer) LabelChats(conversations [][]Message, options ...ChatOptions) (ids, labels *tensor.Tensor) {
	const op = "LabelChats"
	if len(conversations) == 0 {
		dispatch.Fail(op, "there are no conversations")
	}
	rows, length := t.labelChats(op, conversations, options), 0
	for _, row := range rows {
		length = max(length, len(row.ids))
	}
	var idRows, labelRows [][]int
	for _, row := range rows {
		padding := length - len(row.ids)
		idRows = append(idRows, append(row.ids, make([]int, padding)...))
		labelRows = append(labelRows, append(row.labels, slices.Repeat([]int{chat.Ignored}, padding)...))
	}
	return tensor.From(idRows), tensor.From(labelRows)
}

type labelledChat struct{ ids, labels []int }

func (t *Tokenizer) labelChats(op string, conversations [][]Message, options []ChatOptions) []labelledChat {
	o := oneOf(op, options)
	if o.Continue {
		dispatch.Fail(op, "it takes finished conversations, so Continue cannot be set")
	}
	return withFormat(t, op, o, func(ctx context.Context, f *chat.Format) (rows []labelledChat, err error) {
		rows = make([]labelledChat, len(conversations))
		for i, messages := range conversations {
			rows[i].ids, rows[i].labels, err = f.Labels(ctx, chatMessages(messages))
			if err != nil && len(conversations) > 1 {
				err = fmt.Errorf("conversation %d: %w", i, err)
			}
			if err != nil {
				return nil, err
			}
		}
		return rows, nil
	})
}

func (o ChatOptions) ending() chat.Ending {
	switch {
	case o.Continue:
		return chat.Continued
	case o.NoGenerationPrompt:
		return chat.Closed
	}
	return chat.NewTurn
}

func (o ChatOptions) isSet() bool {
	return len(o.Tools) > 0 || len(o.Variables) > 0 || o.Template != "" || o.Continue || o.NoGenerationPrompt || o.TrustMessages
}

// withFormat runs work, which interrupting the cell stops, and fails as an op does.
func withFormat[T any](t *Tokenizer, op string, o ChatOptions, work func(context.Context, *chat.Format) (T, error)) T {
	inner := t.need(op)
	options := chat.Options{Template: o.Template, Variables: o.Variables, TrustMessages: o.TrustMessages}
	for _, tool := range o.Tools {
		options.Tools = append(options.Tools, chat.Tool(tool))
	}
	result, err := interruptibly(func(ctx context.Context) (result T, err error) {
		format, err := chat.NewFormat(ctx, t.chat, inner, options)
		if err != nil {
			return result, err
		}
		return work(ctx, format)
	})
	if errors.Is(err, dispatch.ErrInterrupted) {
		panic(dispatch.ErrInterrupted)
	}
	if err != nil {
		dispatch.Fail(op, "%v", err)
	}
	return result
}

func chatMessages(messages []Message) []chat.Message {
	converted := make([]chat.Message, len(messages))
	for i, m := range messages {
		converted[i] = chat.Message{Role: m.Role, Content: m.Content, Reasoning: m.Reasoning, Name: m.Name, ToolCallID: m.ToolCallID}
		for _, call := range m.ToolCalls {
			converted[i].ToolCalls = append(converted[i].ToolCalls, chat.ToolCall(call))
		}
	}
	return converted
}

// openChat reads a model's chat templates as its tokenizer loads. It fails only if it is interrupted.
func openChat(files *hub.Source) (*chat.Files, error) {
	return interruptibly(func(ctx context.Context) (*chat.Files, error) { return chat.Open(ctx, files), ctx.Err() })
}
