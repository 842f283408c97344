import { randomUUID } from "node:crypto";
import { tool } from "ai";
import { z } from "zod";
import { refundable } from "./money.cjs";
import { request } from "./shop.mjs";

export const tools = {
  lookup_order: tool({
    description: "Fetch an order by its id.",
    inputSchema: z.object({ order_id: z.string() }),
    async execute({ order_id }) {
      const order = await request(`/orders/${order_id}`);
      return { total: order.total, placed: new Date(order.placed) };
    },
  }),
  issue_refund: tool({
    description: "Refund an order.",
    inputSchema: z.object({ order_id: z.string(), total: z.number() }),
    async execute({ order_id, total }) {
      const amount = refundable(total);
      await request("/refunds", { order_id, amount, key: randomUUID() });
      await request("/emails", { order_id, template: "refunded" });
      // Only this body loads the module, so a replay that skips the body never does.
      const { saveReceipt } = await import("./receipts.mjs");
      await saveReceipt(order_id, amount);
      return "Refunded.";
    },
  }),
};
