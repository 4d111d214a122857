package chat

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/tensorrt/model/internal/chat/sandbox"
)

// Ignored is the label of a token that the loss leaves out.
const Ignored = -100

// Labels returns the tokens of a whole conversation, and a copy in which all but the assistant's are [Ignored].
// The assistant's text is what the template's generation blocks write. If it has none, it is what the
// template writes while its loop is at one of the assistant's messages, without the generation prompt.
func (f *Format) Labels(ctx context.Context, messages []Message) (ids, labels []int, err error) {
	out, err := f.render(ctx, messages, Closed, f.guard)
	if err != nil {
		return nil, nil, err
	}
	first := slices.IndexFunc(messages, func(m Message) bool { return m.Role == "assistant" })
	if first < 0 {
		return nil, nil, errors.New("no message is the assistant's, so there is nothing to learn")
	}
	spans, header := out.Generated, []int(nil)
	if len(spans) == 0 {
		if spans, err = assistantSpans(messages, out); err != nil {
			return nil, nil, err
		}
		if header, err = f.generationPrompt(ctx, messages[:first]); err != nil {
			return nil, nil, err
		}
	}
	ids = f.guard.encode(f.tokenizer, out.Text)
	labels = slices.Repeat([]int{Ignored}, len(ids))
	for _, span := range spans {
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		start, _ := f.tokensBefore(ids, out.Text[:span.Start])
		end, exact := f.tokensBefore(ids, out.Text[:span.End])
		if !exact {
			end = min(end+1, len(ids))
		}
		end = max(start, end)
		start += commonPrefix(ids[start:end], header)
		copy(labels[start:end], ids[start:end])
	}
	return ids, labels, f.tokenizer.Check(out.Text)
}

func assistantSpans(messages []Message, out sandbox.Output) (spans []sandbox.Span, err error) {
	for i, m := range messages {
		if m.Role != "assistant" {
			continue
		}
		if len(out.Watched[i]) == 0 {
			return nil, fmt.Errorf("the chat template writes nothing while it loops over message %d, so the assistant's text cannot be found; "+
				"put {%% generation %%} and {%% endgeneration %%} around that text in the template", i)
		}
		spans = append(spans, out.Watched[i]...)
	}
	return spans, nil
}

// generationPrompt returns the tokens with which the template starts the assistant's turn after some messages.
func (f *Format) generationPrompt(ctx context.Context, messages []Message) ([]int, error) {
	if len(messages) == 0 {
		messages = []Message{{Role: "user"}}
	}
	with, err := f.Tokens(ctx, messages, NewTurn)
	if err != nil {
		return nil, err
	}
	without, err := f.Tokens(ctx, messages, Closed)
	return with[commonPrefix(with, without):], err
}

// tokensBefore counts the tokens that lie within a prefix of their text. Unless exact is set, the next lies across its end.
func (f *Format) tokensBefore(ids []int, prefix string) (count int, exact bool) {
	own := f.guard.encode(f.tokenizer, prefix)
	count = commonPrefix(ids, own)
	return count, count == len(own)
}

func commonPrefix(a, b []int) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
