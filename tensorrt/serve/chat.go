package serve

import (
	"encoding/json"
	"strings"

	"github.com/gotpu/gotpu/tensorrt/model"
)

var unsupportedInChat = []unsupported{
	{name: "tools", neutral: []string{"[]"}},
	{name: "tool_choice", neutral: []string{`"none"`, `"auto"`}},
	{name: "functions", neutral: []string{"[]"}},
	{name: "function_call", neutral: []string{`"none"`, `"auto"`}},
	{name: "response_format", neutral: []string{`{"type":"text"}`}},
	{name: "modalities", neutral: []string{`["text"]`}},
	{name: "store", neutral: []string{"false"}},
	{name: "service_tier", neutral: []string{`"auto"`, `"default"`}},
	{name: "verbosity", neutral: []string{`"medium"`}},
	{name: "prompt_cache_retention", neutral: []string{`"in_memory"`}},
	{name: "prompt_cache_options", neutral: []string{"{}"}},
	{name: "reasoning_effort"},
	{name: "audio"},
	{name: "prediction"},
	{name: "moderation"},
	{name: "web_search_options"},
}

func prepareChat(x *exchange, request *object) (job, error) {
	s := x.server
	g, err := s.needGenerator()
	if err != nil {
		return job{}, err
	}
	messages := readMessages(request)
	r := &reply{order: readOrder(request, g.chatDefaults, g.vocabulary)}
	most := readReplyLength(request)
	r.sampling.LogProbs, r.sampling.TopLogProbs = request.flag("logprobs"), request.integer("top_logprobs", 0, maxTopLogProbs, 0)
	if r.sampling.TopLogProbs > 0 && !r.sampling.LogProbs {
		request.reject("top_logprobs", "is only for a request whose logprobs is true")
	}
	layout := model.ChatOptions{Variables: typed[map[string]any](request, "chat_template_kwargs", "an object")}
	request.refuse(unsupportedInChat)
	// These only label a request, or concern tools, of which there are none.
	request.text("safety_identifier")
	request.text("prompt_cache_key")
	typed[map[string]any](request, "metadata", "an object")
	request.flag("parallel_tool_calls")
	if err := request.finish(); err != nil {
		return job{}, err
	}
	if err := s.checkCount(r.choices); err != nil {
		return job{}, err
	}
	prompt, err := g.encodeChat(messages, layout, s.options.MaxLength-1)
	if err != nil {
		return job{}, err
	}
	if r.sequences, err = s.sequencesFor(&r.order, "messages", prompt, most); err != nil {
		return job{}, err
	}
	r.format = chatFormat{logProbs: r.sampling.LogProbs}
	return r.job(x), nil
}

func (g *generator) encodeChat(messages []model.Message, layout model.ChatOptions, limit int) (prompt []int, err error) {
	all, _ := json.Marshal(layout.Variables)
	size := len(all)
	for _, m := range messages {
		size += len(m.Role) + len(m.Content) + len(m.Name)
		for _, call := range m.ToolCalls {
			size += len(call.Name) + len(call.Arguments)
		}
	}
	if err := checkBytes("messages", size, limit); err != nil {
		return nil, err
	}
	err = blame("messages", "EncodeChat", func() { prompt = g.tokenizer.EncodeChat(messages, layout) })
	if err != nil {
		// The remedy for a model that has no template is worded for callers in Go.
		if cause, _, found := strings.Cut(err.Error(), "; use Generate"); found {
			return nil, invalid("messages", "%s; use /v1/completions", cause)
		}
		return nil, err
	}
	return prompt, checkTokens("messages", prompt, limit)
}

// readReplyLength takes the parameter by either of its names.
func readReplyLength(request *object) length {
	most := length{tokens: maxInteger}
	for _, name := range []string{"max_tokens", "max_completion_tokens"} {
		tokens := request.integer(name, 1, maxInteger, 0)
		if tokens > 0 && most.param != "" && tokens != most.tokens {
			request.reject(name, "differs from %s, which is its older name", most.param)
		}
		if tokens > 0 {
			most = length{param: name, tokens: tokens}
		}
	}
	return most
}

// roles gives the template's word for each of the specification's. Few templates know "developer", which is the newer name for "system".
var roles = map[string]string{"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}

// unsupportedInMessage has an empty annotations too, since clients send back the messages that they were given.
var unsupportedInMessage = []unsupported{{name: "refusal"}, {name: "audio"}, {name: "function_call"}, {name: "annotations", neutral: []string{"[]"}}}

func readMessages(request *object) (messages []model.Message) {
	request.require("messages")
	items := typed[[]any](request, "messages", "an array")
	if len(items) == 0 {
		request.reject("messages", "must have at least one message")
	}
	request.each("messages", items, func(item *object) {
		item.require("role")
		role := item.text("role")
		m := model.Message{Role: roles[role], Name: item.text("name"), ToolCallID: item.text("tool_call_id")}
		if m.Role == "" {
			item.reject("role", "must be system, developer, user, assistant or tool, not %.40q", role)
		}
		m.ToolCalls = readToolCalls(item)
		if len(m.ToolCalls) == 0 {
			item.require("content")
		}
		m.Content = readContent(item)
		item.refuse(unsupportedInMessage)
		messages = append(messages, m)
	})
	return messages
}

// readContent takes a string, or parts of text, which it joins as lines.
func readContent(message *object) string {
	if text, isText := message.take("content").(string); isText {
		return text
	}
	var texts []string
	message.each("content", typed[[]any](message, "content", "a string or an array of parts"), func(part *object) {
		part.require("type")
		part.refuse([]unsupported{{name: "type", neutral: []string{`"text"`}}, {name: "prompt_cache_breakpoint"}})
		part.require("text")
		texts = append(texts, part.text("text"))
	})
	return strings.Join(texts, "\n")
}

// readToolCalls reads those of an earlier turn.
func readToolCalls(message *object) (calls []model.ToolCall) {
	message.each("tool_calls", typed[[]any](message, "tool_calls", "an array"), func(call *object) {
		call.refuse([]unsupported{{name: "type", neutral: []string{`"function"`}}})
		function := call.inner("function", call.take("function"))
		function.require("name")
		calls = append(calls, model.ToolCall{ID: call.text("id"), Name: function.text("name"), Arguments: function.text("arguments")})
		_ = function.finish() // the request has its problem too
	})
	return calls
}

type chatFormat struct{ logProbs bool }

type chatChoice struct {
	Index int `json:"index"`
	// A whole answer has a Message, and a chunk a Delta.
	Message  *chatMessage  `json:"message,omitempty"`
	Delta    *chatDelta    `json:"delta,omitempty"`
	LogProbs *chatLogProbs `json:"logprobs"`
	Finish   *string       `json:"finish_reason"`
}

type chatMessage struct {
	Role    string  `json:"role"`
	Content string  `json:"content"`
	Refusal *string `json:"refusal"`
}

type chatDelta struct {
	Role    string  `json:"role,omitempty"`
	Content *string `json:"content,omitempty"`
}

type chatLogProbs struct {
	Content []chatToken `json:"content"`
	Refusal []chatToken `json:"refusal"`
}

type chatToken struct {
	chatCandidate
	Top []chatCandidate `json:"top_logprobs"`
}

type chatCandidate struct {
	Token   string  `json:"token"`
	LogProb float64 `json:"logprob"`
	// Bytes is not a []byte, which JSON would write as base64.
	Bytes []uint16 `json:"bytes"`
}

func (chatFormat) names() (idPrefix, whole, chunk string) {
	return "chatcmpl-", "chat.completion", "chat.completion.chunk"
}

func (chatFormat) opening(choice int) any {
	return chatChoice{Index: choice, Delta: &chatDelta{Role: "assistant", Content: new("")}}
}

func (f chatFormat) chunk(p piece) any {
	return chatChoice{Index: p.choice, Delta: &chatDelta{Content: orNull(p.text)}, LogProbs: f.scores(p), Finish: orNull(p.finish)}
}

func (f chatFormat) whole(p piece) any {
	return chatChoice{Index: p.choice, Message: &chatMessage{Role: "assistant", Content: p.text}, LogProbs: f.scores(p), Finish: orNull(p.finish)}
}

func (f chatFormat) scores(p piece) *chatLogProbs {
	if !f.logProbs {
		return nil
	}
	scores := &chatLogProbs{Content: []chatToken{}}
	for _, token := range p.tokens {
		written := chatToken{chatCandidate: forChat(token.candidate), Top: []chatCandidate{}}
		for _, c := range token.top {
			written.Top = append(written.Top, forChat(c))
		}
		scores.Content = append(scores.Content, written)
	}
	return scores
}

func forChat(c candidate) chatCandidate {
	written := chatCandidate{Token: c.spelling(""), LogProb: c.logProb, Bytes: make([]uint16, len(c.bytes))}
	for i, b := range c.bytes {
		written.Bytes[i] = uint16(b)
	}
	return written
}
