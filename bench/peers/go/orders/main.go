// Orders serves POST /orders, which totals the lines of an order.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"log"
	"math/bits"
	"net/http"

	"lookalike.invalid/peers/internal/serving"
)

// The pointers tell a missing field from a zero.
type item struct {
	SKU        *string `json:"sku"`
	Quantity   *uint32 `json:"qty"`
	PriceCents *uint64 `json:"price_cents"`
}

type order struct {
	Items []item `json:"items"`
}

type summary struct {
	Lines      int    `json:"lines"`
	TotalCents uint64 `json:"total_cents"`
}

type problem struct {
	Error string `json:"error"`
}

func summarise(body []byte) (summary, error) {
	var parsed order
	if err := json.Unmarshal(body, &parsed); err != nil {
		return summary{}, err
	}
	if len(parsed.Items) == 0 {
		return summary{}, errors.New("the order has no items")
	}
	var total uint64
	for _, line := range parsed.Items {
		if line.SKU == nil || line.Quantity == nil || line.PriceCents == nil {
			return summary{}, errors.New("an item needs sku, qty and price_cents")
		}
		high, cents := bits.Mul64(uint64(*line.Quantity), *line.PriceCents)
		sum, carry := bits.Add64(total, cents, 0)
		if high != 0 || carry != 0 {
			return summary{}, errors.New("the total does not fit 64 bits")
		}
		total = sum
	}
	return summary{len(parsed.Items), total}, nil
}

func serveOrder(writer http.ResponseWriter, request *http.Request) {
	serving.WithBody(writer, request, func(body []byte) {
		if answer, err := summarise(body); err == nil {
			serving.WriteJSON(writer, http.StatusOK, answer)
		} else if errors.As(err, new(*json.SyntaxError)) {
			serving.WriteJSON(writer, http.StatusBadRequest, problem{err.Error()})
		} else {
			serving.WriteJSON(writer, http.StatusUnprocessableEntity, problem{err.Error()})
		}
	})
}

func main() {
	log.SetFlags(0)
	listen := flag.String("listen", serving.AnyLoopbackPort, "serve HTTP here")
	threads := flag.Int("threads", 0, "default: the usable CPUs")
	flag.Parse()
	serving.Run(*threads, func() {
		serving.Start("listening on", *listen, serving.Post("/orders", serveOrder).Serve)
	})
}
