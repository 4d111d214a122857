package chat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gotpu/gotpu/internal/pyjson"
	"github.com/gotpu/gotpu/internal/textfile"
	"github.com/gotpu/gotpu/tensorrt/model/internal/chat/sandbox"
	"github.com/gotpu/gotpu/tensorrt/model/internal/hub"
)

const (
	maxFileBytes = 64 << 20

	defaultName = "default"
	toolsName   = "tool_use"
)

// Files is what a model's files say of chat. It is safe for concurrent use, and nil stands for no files.
type Files struct {
	source *hub.Source

	mu sync.Mutex
	// settings is nil until the files have been read.
	settings *settings
	// last is the template that was compiled last.
	last atomic.Pointer[compiled]
}

type settings struct {
	templates map[string]string
	// controlTokens, unless it is nil, lists the tokens that are not special and yet give a chat its structure.
	controlTokens []string
}

type compiled struct {
	source   string
	template *sandbox.Template
}

// Open reads a model's templates, so that chatting needs neither the network nor the folder.
// It never fails: what cannot be read now is tried again, and reported, when a template is needed.
func Open(ctx context.Context, source *hub.Source) *Files {
	f := &Files{source: source}
	_, _ = f.read(ctx)
	return f
}

// read reads the files, unless that has been done. With an error it returns empty settings.
func (f *Files) read(ctx context.Context) (*settings, error) {
	if f == nil {
		return new(settings), nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.settings != nil {
		return f.settings, nil
	}
	s, err := readSettings(ctx, f.source)
	if err != nil {
		return new(settings), err
	}
	f.settings = s
	return s, nil
}

func (f *Files) compile(source string) (*sandbox.Template, error) {
	if f == nil {
		return sandbox.Compile(source)
	}
	if last := f.last.Load(); last != nil && last.source == source {
		return last.template, nil
	}
	template, err := sandbox.Compile(source)
	if err == nil {
		f.last.Store(&compiled{source: source, template: template})
	}
	return template, err
}

func additionalFile(name string) string { return "additional_chat_templates/" + name + ".jinja" }

// readSettings reads the templates that are chosen without being named. As in transformers,
// those in files of their own replace all of tokenizer_config.json's.
func readSettings(ctx context.Context, source *hub.Source) (*settings, error) {
	paths, err := source.SpareFiles(ctx, "tokenizer_config.json", "chat_template.jinja", additionalFile(defaultName), additionalFile(toolsName))
	if err != nil {
		return nil, err
	}
	s := &settings{templates: map[string]string{}}
	for i, name := range []string{defaultName, defaultName, toolsName} {
		if path := paths[1+i]; path != "" {
			if s.templates[name], err = textfile.ReadUTF8(path, maxFileBytes); err != nil {
				return nil, err
			}
		}
	}
	if paths[0] == "" {
		return s, nil
	}
	text, err := textfile.ReadUTF8(paths[0], maxFileBytes)
	if err != nil {
		return nil, err
	}
	if err := s.parseConfig([]byte(text)); err != nil {
		return nil, fmt.Errorf("%s: %w", paths[0], err)
	}
	return s, nil
}

func (s *settings) parseConfig(text []byte) error {
	var config struct {
		Template      json.RawMessage `json:"chat_template"`
		ControlTokens []string        `json:"chat_control_tokens"`
	}
	if err := pyjson.Unmarshal(text, &config); err != nil {
		return err
	}
	s.controlTokens = config.ControlTokens
	var single string
	var list []struct{ Name, Template string }
	switch {
	case len(s.templates) > 0 || config.Template == nil || string(config.Template) == "null":
	case json.Unmarshal(config.Template, &single) == nil:
		s.templates[defaultName] = single
	case json.Unmarshal(config.Template, &list) == nil:
		for _, item := range list {
			s.templates[item.Name] = item.Template
		}
	case json.Unmarshal(config.Template, &s.templates) != nil:
		return errors.New("chat_template is neither a text nor a list of named templates")
	}
	return nil
}

func isTemplateText(choice string) bool { return strings.Contains(choice, "{") }

// choose returns the text of a template. The choice is a template's own text, or its name, or ""
// for the model's usual one: that named tool_use if there are tools, and otherwise the default.
func (f *Files) choose(ctx context.Context, s *settings, choice string, hasTools bool) (string, error) {
	if isTemplateText(choice) {
		return choice, nil
	}
	name := choice
	if name == "" {
		name = defaultName
		if _, found := s.templates[toolsName]; found && hasTools {
			name = toolsName
		}
	}
	if text, found := s.templates[name]; found {
		return text, nil
	}
	if choice != "" && f != nil {
		path, err := f.source.File(ctx, additionalFile(name))
		if err == nil {
			return textfile.ReadUTF8(path, maxFileBytes)
		}
		if !hub.IsAbsent(err) {
			return "", err
		}
	}
	if len(s.templates) == 0 {
		return "", errors.New("the model has no chat template, as is usual for one that was not tuned to chat; use Generate, or give a template's text in ChatOptions.Template")
	}
	return "", fmt.Errorf("the model has no chat template named %q; name one in ChatOptions.Template, such as %.200s", name, strings.Join(slices.Sorted(maps.Keys(s.templates)), " or "))
}
