// Package chat turns a conversation into a model's prompt, as transformers' apply_chat_template does:
// it chooses a template, gives it the messages, and encodes the text that it writes.
package chat

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/gotpu/gotpu/tensorrt/model/internal/chat/sandbox"
	"github.com/gotpu/gotpu/tensorrt/model/internal/tokenizer"
)

// Options are those of package model's ChatOptions that hold for any conversation.
type Options struct {
	Template      string
	Tools         []Tool
	Variables     map[string]any
	TrustMessages bool
}

// An Ending says what follows the last message.
type Ending int

const (
	// NewTurn is the template's generation prompt, which starts the assistant's reply.
	NewTurn Ending = iota
	// Closed is the end of the last message's turn, and no more.
	Closed
	// Continued is nothing at all, so that the model goes on with the last message.
	Continued
)

// A Format lays out conversations for one model. It is safe for concurrent use.
type Format struct {
	options   Options
	template  *sandbox.Template
	tokenizer *tokenizer.Tokenizer
	guard     *guard
}

// NewFormat takes nil for the files of a model that has none.
func NewFormat(ctx context.Context, files *Files, t *tokenizer.Tokenizer, options Options) (*Format, error) {
	for _, name := range []string{"messages", "tools", "add_generation_prompt"} {
		if _, found := options.Variables[name]; found {
			return nil, fmt.Errorf("%s is given by the call itself, and cannot be among the Variables", name)
		}
	}
	settings, err := files.read(ctx)
	if err != nil && !isTemplateText(options.Template) {
		return nil, fmt.Errorf("reading the chat template: %w", err)
	}
	source, err := files.choose(ctx, settings, options.Template, len(options.Tools) > 0)
	if err != nil {
		return nil, err
	}
	if len(options.Tools) > 0 && !strings.Contains(source, "tools") {
		return nil, errors.New("the chat template has no place for tools, so the model would not see them; describe them in a system message")
	}
	template, err := files.compile(source)
	if err != nil {
		return nil, fmt.Errorf("the chat template cannot be read: %w", err)
	}
	f := &Format{options: options, template: template, tokenizer: t}
	if !options.TrustMessages {
		f.guard = newGuard(t, template.Literals, settings.controlTokens)
	}
	return f, nil
}

// Text returns what the template writes.
func (f *Format) Text(ctx context.Context, messages []Message, ending Ending) (string, error) {
	out, err := f.render(ctx, messages, ending, nil)
	return out.Text, err
}

// Tokens returns the tokens of that text.
func (f *Format) Tokens(ctx context.Context, messages []Message, ending Ending) ([]int, error) {
	out, err := f.render(ctx, messages, ending, f.guard)
	if err != nil {
		return nil, err
	}
	return f.guard.encode(f.tokenizer, out.Text), f.tokenizer.Check(out.Text)
}

// continueTag is put at the end of a message that is to be continued, and the text is cut there.
const continueTag = "CONTINUE_FINAL_MESSAGE_TAG "

func (f *Format) render(ctx context.Context, messages []Message, ending Ending, g *guard) (out sandbox.Output, err error) {
	if len(messages) == 0 {
		return out, errors.New("there are no messages")
	}
	if ending == Continued {
		messages = slices.Clone(messages)
		messages[len(messages)-1].Content += continueTag
	}
	out, err = f.run(ctx, messages, ending, g, false)
	// Most templates take a call's arguments as a dict, but some, such as DeepSeek's, only as JSON text.
	hasCalls := slices.ContainsFunc(messages, func(m Message) bool { return len(m.ToolCalls) > 0 })
	if err != nil && hasCalls && !errors.Is(err, sandbox.ErrLimit) {
		if second, failure := f.run(ctx, messages, ending, g, true); failure == nil {
			out, err = second, nil
		}
	}
	if err != nil || ending != Continued {
		return out, err
	}
	end := strings.LastIndex(out.Text, strings.TrimSpace(continueTag))
	switch {
	case end < 0:
		return out, errors.New("the last message cannot be continued, since the chat template leaves it out")
	case strings.HasPrefix(out.Text[end:], continueTag):
		out.Text = out.Text[:end]
	default: // The template trims its messages.
		out.Text = strings.TrimRightFunc(out.Text[:end], unicode.IsSpace)
	}
	return out, nil
}

func (f *Format) run(ctx context.Context, messages []Message, ending Ending, g *guard, argumentsAsText bool) (out sandbox.Output, err error) {
	variables, err := f.variables(ending, g)
	if err != nil {
		return out, err
	}
	values := make([]sandbox.Value, len(messages))
	for i, m := range messages {
		form, err := m.form(argumentsAsText)
		if err == nil {
			values[i], err = sandbox.FromJSON(form, g.forRole(m.Role))
		}
		if err != nil {
			return out, fmt.Errorf("message %d: %w", i, err)
		}
	}
	variables["messages"] = sandbox.List(values)
	out, err = f.template.Render(ctx, variables, values)
	if refusal, is := errors.AsType[sandbox.Refusal](err); is {
		return out, fmt.Errorf("the chat template refuses the conversation: %q", string(refusal))
	} else if err != nil {
		return out, fmt.Errorf("the chat template stops at %w", err)
	}
	return out, nil
}

// variables returns all but the messages.
func (f *Format) variables(ending Ending, g *guard) (map[string]sandbox.Value, error) {
	plain := map[string]any{"tools": nil, "documents": nil, "add_generation_prompt": ending == NewTurn}
	for role, token := range f.tokenizer.SpecialTokens() {
		plain[role] = token
	}
	maps.Copy(plain, f.options.Variables)
	if len(f.options.Tools) > 0 {
		tools, err := toolForms(f.options.Tools)
		if err != nil {
			return nil, err
		}
		plain["tools"] = tools
	}
	variables := map[string]sandbox.Value{}
	for name, v := range plain {
		edit := g.forRole("user")
		switch {
		case strings.HasSuffix(name, "_token"):
			edit = unchanged
		case name == "tools":
			edit = g.forRole("system")
		}
		var err error
		if variables[name], err = sandbox.FromJSON(v, edit); err != nil {
			return nil, fmt.Errorf("the variable %s: %w", name, err)
		}
	}
	return variables, nil
}

// Message, ToolCall and Tool are described in package model.
type (
	Message struct {
		Role, Content, Reasoning, Name, ToolCallID string
		ToolCalls                                  []ToolCall
	}
	ToolCall struct{ ID, Name, Arguments string }
	Tool     struct{ Name, Description, Parameters string }
)

// The forms are what templates expect. They may print them whole, so the order of fields matters.
type (
	messageForm struct {
		// gpt-oss reads this in place of reasoning_content.
		Thinking   string `json:"thinking,omitempty"`
		Role       string `json:"role"`
		Content    string `json:"content"`
		Reasoning  string `json:"reasoning_content,omitempty"`
		Name       string `json:"name,omitempty"`
		ToolCalls  []form `json:"tool_calls,omitempty"`
		ToolCallID string `json:"tool_call_id,omitempty"`
	}
	form struct {
		Type     string       `json:"type"`
		Function functionForm `json:"function"`
		ID       string       `json:"id,omitempty"`
	}
	functionForm struct {
		Name        string          `json:"name"`
		Description *string         `json:"description,omitempty"`
		Parameters  json.RawMessage `json:"parameters,omitempty"`
		Arguments   any             `json:"arguments,omitempty"`
	}
)

func (m Message) form(argumentsAsText bool) (messageForm, error) {
	f := messageForm{Thinking: m.Reasoning, Role: m.Role, Content: m.Content, Reasoning: m.Reasoning, Name: m.Name, ToolCallID: m.ToolCallID}
	if m.Role == "" {
		return f, errors.New(`it has no Role, such as "user"`)
	}
	for _, call := range m.ToolCalls {
		arguments, err := object(call.Arguments, "{}")
		if err != nil {
			return f, fmt.Errorf("the Arguments of its call of %q: %w", call.Name, err)
		}
		function := functionForm{Name: call.Name, Arguments: arguments}
		if argumentsAsText {
			function.Arguments = string(arguments)
		}
		f.ToolCalls = append(f.ToolCalls, form{Type: "function", Function: function, ID: call.ID})
	}
	return f, nil
}

func toolForms(tools []Tool) (forms []form, err error) {
	for i, tool := range tools {
		if tool.Name == "" {
			return nil, fmt.Errorf("tool %d has no Name", i)
		}
		parameters, err := object(tool.Parameters, `{"type": "object", "properties": {}}`)
		if err != nil {
			return nil, fmt.Errorf("the Parameters of the tool %q: %w", tool.Name, err)
		}
		forms = append(forms, form{Type: "function", Function: functionForm{Name: tool.Name, Description: &tool.Description, Parameters: parameters}})
	}
	return forms, nil
}

// object checks the text of a JSON object.
func object(text, ifEmpty string) (json.RawMessage, error) {
	raw := json.RawMessage(strings.ToValidUTF8(cmp.Or(strings.TrimSpace(text), ifEmpty), "\uFFFD"))
	if raw[0] != '{' {
		return nil, fmt.Errorf("%.40q is not a JSON object", text)
	}
	return raw, json.Unmarshal(raw, new(struct{}))
}
