package main

import (
	"encoding/json"
	"fmt"
	"net/http"
)

type reply struct {
	text                  string
	calls                 []toolCall
	input, cached, output int
	usage                 bool
	cut                   bool // Drop the connection before the stream ends.
}

type toolCall struct{ id, name, arguments string }

type cachedTokens struct {
	Cached int `json:"cached_tokens"`
}

func writeError(w http.ResponseWriter, status int, kind, message string) {
	writeJSON(w, status, fmt.Sprintf(`{"error":{"message":%s,"type":%s}}`, mustJSON(message), mustJSON(kind)))
}

func writeJSON(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprint(w, body)
}

func mustJSON[T string | map[string]string | chatEnvelope | responseEvent](v T) string {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(data)
}

func dropConnection(w http.ResponseWriter) {
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}
